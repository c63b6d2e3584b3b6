# None beyond those of every run, which save model.ckpt and last.ckpt and stop after fit.patience.
{}
