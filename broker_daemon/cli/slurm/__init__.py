"""Slurm's commands, and Snakemake's. Tools call them often, so they start without typer."""

COMMANDS = ("sbatch", "squeue", "scancel", "sacct", "srun", "sinfo", "scontrol")
