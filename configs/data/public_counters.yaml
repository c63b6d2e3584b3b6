# Public files with hardware counters, as a corpus in data/public_counters. They are downloaded on first use.
name: public_counters
source: null  # a folder of local copies, in place of the download
