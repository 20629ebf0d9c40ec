"""The one owner of time: every reading counts once, for as long as it held.

`timeline` takes readings through three stages. `screening` drops the bad ones, `order` gives each
its place in time, and `holds` says for how long each held. `outages` judges the long silences.
"""
