#!/usr/bin/env bash
# Checks that the last commit builds, installs and runs, in clean environments outside the checkout.
#
#   tools/check_release.sh [config] [wheels] [git] [cpus] [clang] [aarch64] [lowest] [newest]
#
# By default it runs them all. It needs x86-64 Linux with micromamba, clang, qemu-user and gcc-aarch64-linux-gnu.
# The work is done in $SCRATCH, by default a new temporary directory. Name one to keep its interpreters and tools.
set -euo pipefail

CHECKOUT=$(cd "$(dirname "$0")/.." && pwd)
SCRATCH=${SCRATCH:-$(mktemp -d)}
VERSIONS=(3.11 3.12 3.13 3.14)
OLDEST=${VERSIONS[0]}
NEWEST=${VERSIONS[-1]}
export PATH=$PATH:$SCRATCH/tools/bin PIP_QUIET=2
unset PYTHONPATH

say() { printf '\n== %s\n' "$*"; }

prepare() {
    mkdir -p "$SCRATCH" && cd "$SCRATCH"
    rm -rf clone dist && git clone --quiet "$CHECKOUT" clone
    for version in "${VERSIONS[@]}"; do
        [ -d "python$version" ] || micromamba create -q -y -p "$PWD/python$version" -c conda-forge "python=$version"
    done
    if [ ! -x tools/bin/cibuildwheel ]; then
        micromamba create -q -y -p "$PWD/tools" -c conda-forge "python=$OLDEST" pip actionlint patchelf
        tools/bin/python -m pip install auditwheel build twine cibuildwheel
    fi
    say "The sdist of $(git -C clone log -1 --format='%h, %s')"
    tools/bin/python -m build --sdist --outdir dist clone --quiet > sdist.log
    twine check --strict dist/*.tar.gz
}

# new_environment NAME VERSION PIP-ARGUMENTS...
new_environment() {
    "python$2/bin/python" -m venv --clear "$1"
    "$1/bin/pip" install "${@:3}"
}

main_job() { "$1/bin/python" clone/tools/main_job.py; }

# suite ENVIRONMENT [PATHS...] runs the clone's tests on the package that is installed there.
suite() { (cd clone && "../$1/bin/python" -m pytest -q --numprocesses=logical "${@:2}"); }

# Prints the name of the wheel for a Python version, which it first builds from the sdist if need be.
wheel() {
    [ -d "dist/$1" ] || "python$1/bin/python" -m pip wheel --no-deps --no-cache-dir -w "dist/$1" dist/*.tar.gz >&2
    ls "dist/$1"/*.whl
}

check_wheels() {
    for version in "${VERSIONS[@]}"; do
        say "A wheel from the sdist, on Python $version"
        new_environment environment "$version" "$(wheel "$version")"
        main_job environment
    done
    say "auditwheel"
    auditwheel show "$(wheel "$OLDEST")"
    auditwheel repair --wheel-dir dist/repaired "$(wheel "$OLDEST")"
}

check_git() {
    for version in "${VERSIONS[@]}"; do
        say "pip install git+file://, on Python $version"
        new_environment environment "$version" "git+file://$SCRATCH/clone"
        main_job environment
    done
}

check_lowest() {
    say "The wheel at the lowest declared versions"
    tools/bin/python clone/tools/requirements.py --lowest build run test > lowest.txt
    new_environment lowest "$OLDEST" --constraint lowest.txt "$(wheel "$OLDEST")"
    main_job lowest
    say "pip install git+file://, built by the lowest declared versions too: the main job, then the whole suite"
    lowest/bin/pip install --requirement lowest.txt
    lowest/bin/pip install --force-reinstall --no-deps --no-build-isolation --no-cache-dir "git+file://$SCRATCH/clone"
    main_job lowest
    suite lowest
}

check_newest() {
    say "The whole suite on Python $NEWEST, with the newest dependencies"
    new_environment newest "$NEWEST" "$(wheel "$NEWEST")[test]"
    suite newest
}

check_cpus() {
    say "Emulated processors without AVX-512, and without AVX2"
    new_environment environment "$OLDEST" "$(wheel "$OLDEST")"
    # qemu 7 faults on a masked load that ends a page, as in NumPy's AVX2 sort. Our kernels have no such loads.
    for pair in Haswell-v4:avx2 Nehalem:baseline; do
        env -u OPENBLAS_CORETYPE NPY_DISABLE_CPU_FEATURES=X86_V3 qemu-x86_64 -cpu "${pair%:*}" \
            environment/bin/python clone/tools/main_job.py "${pair#*:}" 2> >(grep -v "TCG doesn't support" >&2)
    done
}

check_clang() {
    say "A clang build: the main job, and the tests of the compiled code on every kernel"
    CC=clang LDSHARED="clang -shared" new_environment environment "$OLDEST" --no-cache-dir "$(ls dist/*.tar.gz)[test]"
    main_job environment
    suite environment tests/_core tests/families tests/mixtures
}

check_aarch64() {
    say "A wheel cross-compiled for aarch64, under qemu: the main job, and the tests of the density kernel"
    [ -d aarch64 ] || micromamba create -q -y -p "$PWD/aarch64" --platform linux-aarch64 -c conda-forge "python=$OLDEST"
    local site=$PWD/aarch64-packages cc=aarch64-linux-gnu-gcc
    local install=(tools/bin/python -m pip install --upgrade --target "$site" --only-binary :all:
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --platform linux_aarch64)
    "${install[@]}" --requirement <(tools/bin/python clone/tools/requirements.py run) mpmath pytest
    # An isolated build would fetch aarch64's NumPy, which this interpreter cannot import.
    new_environment environment "$OLDEST" --requirement <(tools/bin/python clone/tools/requirements.py build)
    CC=$cc LDSHARED="$cc -shared -L$site/numpy/random/lib -L$site/numpy/_core/lib" \
        CFLAGS="-DNDEBUG -I$PWD/aarch64/include/python$OLDEST" _PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.so \
        environment/bin/pip wheel --no-deps --no-build-isolation --no-cache-dir -w dist/aarch64 dist/*.tar.gz
    "${install[@]}" --no-deps dist/aarch64/*.whl
    local python=(env -u OPENBLAS_CORETYPE "PYTHONPATH=$site"
        qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$PWD/aarch64/bin/python")
    "${python[@]}" clone/tools/main_job.py baseline
    (cd clone && "${python[@]}" -m pytest -q tests/_core)
}

check_config() {
    say "The workflows, and what cibuildwheel would build"
    (cd clone && actionlint)
    for target in linux:x86_64,aarch64 macos:x86_64,arm64 windows:AMD64; do
        (cd clone && cibuildwheel --print-build-identifiers --platform "${target%:*}" --archs "${target#*:}") | xargs
    done
}

[ $# -gt 0 ] || set -- config wheels git cpus clang aarch64 lowest newest
prepare
set +e # so that one failure does not hide the next
verdicts=()
for check in "$@"; do
    (set -e; "check_$check")
    case $? in 0) verdicts+=("$check passed") ;; *) verdicts+=("$check FAILED") ;; esac
done
say "${verdicts[@]/%/.}"
[[ ${verdicts[*]} != *FAILED* ]]
