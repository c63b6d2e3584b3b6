"""The functions at the top of the package. They do what the commands do, and return results in place of printing."""
