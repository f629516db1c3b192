"""Choosing and understanding a measure. `tiledist` loads each of these modules when it is first used."""
