defaults:
  - launch_classifier-dilated
