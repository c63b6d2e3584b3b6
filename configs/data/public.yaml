# Public PyTorch and Nsight Systems profiles, as a corpus in data/public. They are downloaded on first use.
name: public
source: null  # a folder of local copies, in place of the download
