#!/bin/sh
# Build the image with no container registry: a base from Debian's packages, and a folder of wheels.
# Both are kept for the next build. PYTHON names the interpreter that the image must match.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

release=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
case $release in
    3.11) suite=bookworm ;;
    3.13) suite=trixie ;;
    *) echo "No Debian release has Python $release. Set PYTHON to 3.11 or 3.13." >&2; exit 1 ;;
esac

base=dasklimits-base:$suite
if ! docker image inspect "$base" >/dev/null 2>&1; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    mmdebstrap --variant=essential --include=python3-venv,ca-certificates,libstdc++6,passwd,tzdata \
        "$suite" - >"$scratch/base.tar" </dev/null
    docker import "$scratch/base.tar" "$base"
fi

wanted=$(echo "$release" | cat - requirements.txt | cksum)
if [ "$wanted" != "$(cat cluster/wheels/downloaded 2>/dev/null)" ]; then
    rm -f cluster/wheels/*.whl
    "$python" -m pip download --only-binary :all: --dest cluster/wheels --requirement requirements.txt
    echo "$wanted" >cluster/wheels/downloaded
fi

docker build --network none --build-arg "BASE=$base" --file cluster/Dockerfile --tag dasklimits:local .
