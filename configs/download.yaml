out: null  # profiles
source: null  # a folder of local copies, in place of the download
