"""What each field of a table or a message is, decided from how its values behave."""
