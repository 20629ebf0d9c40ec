"""Listeners that speak to other systems. Each is off unless the settings ask for it."""
