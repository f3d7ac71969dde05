"""`python -m resolvent_workers` is the `resolvent` command."""

from resolvent_workers._cli import main

if __name__ == "__main__":
    main(prog_name="resolvent")
