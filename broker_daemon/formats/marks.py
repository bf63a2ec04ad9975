"""The patterns that start each scheduler's directives."""

BROKER_MARK = r"#BROKER(?![^\s-])"
SLURM_MARK = r"#SBATCH(?![^\s-])"
OAR_MARK = r"#OAR(?![^\s-])"
GRIDENGINE_MARK = r"#\$"
