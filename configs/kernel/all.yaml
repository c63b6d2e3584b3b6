# Every workload that needs no source.
{}
