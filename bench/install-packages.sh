# shellcheck shell=sh
# Sourced by bench/run and tests/run. Everything is said on stderr, so stdout stays the program's.

# install_packages NAME...: installs those of the named Debian packages that are missing, along
# with what any build needs. Without apt it only names them.
install_packages() {
    set -- libc6-dev libopenblas-openmp-dev "$@"
    command -v "${CC:-cc}" >/dev/null || set -- gcc "$@"
    command -v make >/dev/null || set -- make "$@"
    command -v cmake >/dev/null || set -- cmake "$@"
    command -v pkg-config >/dev/null || set -- pkg-config "$@"
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. The build needs your system's versions of: $*" >&2
        return 0
    fi

    missing=
    for package; do
        dpkg-query -W -f '${Status}\n' "$package:$(dpkg --print-architecture)" "$package:all" \
            2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0

    as_root=
    if [ "$(id -u)" != 0 ]; then
        as_root=sudo
        if ! command -v sudo >/dev/null; then
            echo "Packages are missing. As root, run: apt-get install$missing" >&2
            return 1
        fi
    fi
    echo "Installing missing packages with ${as_root:+sudo }apt-get:$missing" >&2
    # One unreachable repository fails the update, yet the others may hold all that we need.
    $as_root apt-get update -qq >&2 || true
    # shellcheck disable=SC2086
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends $missing >&2 </dev/null
}
