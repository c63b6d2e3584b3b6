# The timeline alone; needs only a GPU.
name: launch
