"""The one owner of time: every reading counts once, for as long as it held.

`arrival` stamps a message's readings, `screening` drops the bad ones, `order` gives each stamp its
place, and `holds` says how long each reading held. `timeline` takes them through the last three.
A silence is a hold if it is `ordinary`. `outages` judges the others, by their `signs`.
"""
