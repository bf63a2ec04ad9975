"""Slurm's commands, and Snakemake's, over the client. They start without typer: workflow tools call them often."""

COMMANDS = ("sbatch", "squeue", "scancel", "sacct", "srun", "sinfo", "scontrol")
