"""Which operation is this GPU running? Labelled GPU traces, and a classifier for them."""
