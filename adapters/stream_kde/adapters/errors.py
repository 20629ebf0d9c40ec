"""The base of the errors that a user can put right."""


class UserError(Exception):
    """Its message names the cause, so the command line shows it without a traceback."""
