"""Where did the GPU's time go? Run: python examples/01_label_a_profile.py PROFILE"""

import sys

import tracegen

# A rule of your own labels the kernels that no operator explains.
result = tracegen.predict(sys.argv[1], rules={"kernels": {"my_attn*": "attention"}})

for name, ns in sorted(result.time_ns.items(), key=lambda pair: -pair[1]):
    if ns:
        print(f"{name:16}{ns / 1e6:10.3f} ms")
print(result.kernels.head())
print("Report:", result.write("runs/profile"))
