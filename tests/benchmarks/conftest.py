import sys
from pathlib import Path

# The benchmarks are not installed. They lie beside src, at the repository's root.
sys.path.append(str(Path(__file__).parents[2]))
