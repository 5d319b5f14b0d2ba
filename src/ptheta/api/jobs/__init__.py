"""What the shell's commands do, from files to files."""
