arch: sm_90a  # H100 and H200; sm_80 for A100, sm_89 for L4 and RTX 40
libraries: null  # a list of names, such as [gather,wgmma]; null builds all that arch supports
