"""Train a model, and find the classes that it gets wrong. Run: python examples/03_train_and_evaluate.py CORPUS

Further words are settings of `tracegen train`, such as trainer.max_epochs=2.
"""

import sys

import tracegen

model = tracegen.train(sys.argv[1], "runs/example", experiment="l2_classifier", overrides=sys.argv[2:])
scores = tracegen.evaluate(model, part="val")

print(scores)
for row in scores.per_trace():
    if row["true_l1"] != row["l1"]:
        print(f"{row['path']}: {row['true_l1']} was taken for {row['l1']}")
