"""The names under which checkpoint manifests record the commands.

They are part of the stored format: after a change to one, existing checkpoints would neither resume nor merge.
"""

PAIRWISE = "pairwise.command"
KNN = "search.knn_command"
RADIUS = "search.radius_command"
DEDUPE = "dedupe.command"
CMEANS = "cmeans.command"
