"""Slurm's options, as `#SBATCH` lines, `sbatch` and `srun` give them."""
