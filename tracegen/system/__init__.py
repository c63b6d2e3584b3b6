"""What any command needs of the machine: files and output folders, text, the console, processes and users' code."""
