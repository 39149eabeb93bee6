#!/usr/bin/env bash
# Install outside the checkout, from a wheel and from a git URL, then generate and detect.
# Last, time detection of one page, offline, in an environment without torch.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export COUNTERMARK_KEYRING=$work/keys
"$root/.venv/bin/python" -m build --wheel --outdir . "$root" >/dev/null
wheel=$(ls "$work"/*.whl)

install() {
  "$1/bin/pip" install --quiet --constraint "$root/constraints.txt" "${@:2}"
}

"$root/.venv/bin/python" -m venv full
for source in wheel git; do
  case $source in
    wheel) install full --no-compile "$wheel[generate]" ;;
    git) install full "git+file://$root" ;;
  esac
  full/bin/countermark keygen $source --model HuggingFaceTB/SmolLM2-135M-Instruct
  full/bin/countermark generate $source "Write a blog post on bees." \
    --min-tokens 500 --max-tokens 500 >$source.txt
  full/bin/countermark detect $source.txt | grep "Marked with key $source"
  full/bin/pip uninstall --quiet --yes countermark
done

"$root/.venv/bin/python" -m venv light
install light "$wheel"
if light/bin/python -c "import torch" 2>/dev/null; then exit 1; fi
export HF_HUB_OFFLINE=1 HF_HOME=$work/empty TIMEFORMAT="%R s"
echo "Without torch, $(wc -w <git.txt) words. The first run compiles the kernels."
for _ in 1 2 3 4 5 6; do
  time light/bin/countermark detect git.txt >verdict.txt
done
grep "Marked with key git" verdict.txt
