#!/usr/bin/env bash
# Runs the GPU tests and the benchmark from a checkout, on random weights.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=$PWD/engine:$PWD/export:$PWD/cogo_runtime${PYTHONPATH:+:$PYTHONPATH}

# Without a GPU the tests would be skipped, and pass.
python3 -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "PyTorch sees no GPU.")'
python3 -m pytest -m gpu
python3 -m cogo_runtime bench --device cuda --random-weights --surrogate vit_base_patch16_224 \
  --attack cogo --attack cogo-plus --attack mim --attack tgr "$@"
if python3 -c 'import torchattack'; then
  python3 tools/compare_speed.py --random-weights --images 100 --passes 200 --compile
fi
