# Every built-in workload: those that need no source=PATH and no download.
{}
