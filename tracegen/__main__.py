"""`python -m tracegen`, the same as `tracegen`."""

from tracegen.cli.main import command

if __name__ == "__main__":
    command()
