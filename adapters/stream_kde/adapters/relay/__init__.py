"""The relay's decisions on whole messages, with no I/O. Brokers and files share them."""
