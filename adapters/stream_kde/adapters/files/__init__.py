"""Files as loggers save them: reading, replaying and recording."""
