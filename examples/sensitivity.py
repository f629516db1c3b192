"""The near-zero study: how six measures react when a point is nudged (A2) or has a sign flipped (A3)."""

import tiledist as td

SETTINGS = {
    "Both points near zero": ((0.001, 0.001), (0.002, 0.001), (-0.001, 0.001), (0.01, 0.01)),
    "Both points large": ((1000, 1000), (1002, 1000), (-1000, 1000), (100, 100)),
    "One point large, one near zero": ((1000, 1000), (1002, 1000), (-1000, 1000), (0.001, 0.001)),
    "Mixed magnitudes in each point": ((0.01, 1000), (0.01, 1002), (-0.01, 1000), (0.001, 1000)),
}

for title, (a1, a2, a3, b) in SETTINGS.items():
    print(f"{title}: A1 = {a1}, A2 = {a2}, A3 = {a3}; B = {b}\n")
    print(td.sensitivity(a1, b, {"A2": a2, "A3": a3}), end="\n\n")
