"""Opens the state that earlier releases saved.

Each `migrate_*` function takes the plain dicts and lists of one part of a state, with the format
version that wrote them, and returns that part as today's classes decode it.
"""
