#!/usr/bin/env bash
# Installs this checkout with TFX into the folder $1. Start Python there as $1/bin/tfx-python.
set -euo pipefail
venv=$(realpath -m "$1")
cd "$(dirname "$0")/.."
"${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/pip" install -q uv # pip would take many minutes over TFX's 230 packages.

# TFX's wheels need glibc 2.39. An older system gets a copy of it for this Python alone.
platform=() launcher=
glibc=$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)
if [ "$(printf '%s\n' 2.39 "$glibc" | sort -V | head -1)" != 2.39 ]; then
  if ! command -v micromamba >/dev/null; then
    echo "TFX needs glibc 2.39, and this system has $glibc. Install micromamba, which can fetch it." >&2
    exit 1
  fi
  micromamba create -q -y -p "$venv/glibc" --override-channels -c conda-forge sysroot_linux-64=2.39 libstdcxx
  libraries=$venv/glibc/x86_64-conda-linux-gnu/sysroot/lib64
  platform=(--python-platform x86_64-manylinux_2_39)
  launcher=$(printf '%q ' "$libraries/ld-linux-x86-64.so.2" --argv0 "$venv/bin/python" \
    --library-path "$libraries:$venv/glibc/lib")
fi

"$venv/bin/uv" pip install -q --python "$venv" "${platform[@]}" -c constraints-tfx.txt \
  -e '.[tfx,pretrained]' pytest
printf '#!/usr/bin/env bash\nexec %s%q "$@"\n' "$launcher" "$venv/bin/python" >"$venv/bin/tfx-python"
chmod +x "$venv/bin/tfx-python"
