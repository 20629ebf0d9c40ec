"""The long-running service: its journal, its saved state and its reports."""
