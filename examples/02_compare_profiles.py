"""What changed between two profiles? Run: python examples/02_compare_profiles.py BEFORE AFTER"""

import sys

import tracegen

comparison = tracegen.predict([sys.argv[1], sys.argv[2]]).compare()

for file in comparison["files"]:
    step = "no steps" if file["step_ns"] is None else f"a median step of {file['step_ns'] / 1e6:.3f} ms"
    print(f"{file['name']} has {step}.")
print(*comparison["findings"], sep="\n")
