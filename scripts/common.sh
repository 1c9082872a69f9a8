# shellcheck shell=bash
# Sourced by every script: finds the repository, and installs what is missing.

set -euo pipefail
root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
python=$root/.venv/bin/python

say() { printf '== %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$1" >&2
  shift
  if (($#)); then printf '%s\n' "$@" >&2; fi
  exit 1
}

# Prints the comment at the top of the running script, and exits. Any argument
# but --help is a mistake.
usage() {
  local text
  text=$(sed -n '2,/^$/s/^# \?//p' "$0")
  [[ $1 == -h || $1 == --help ]] || die "unknown argument '$1'" "$text"
  printf '%s\n' "$text"
  exit 0
}

# need_packages NAME...: Debian packages.
need_packages() {
  command -v dpkg-query >/dev/null ||
    die "these scripts need Debian or Ubuntu. Elsewhere, install the equivalents of" \
      "  $*" "and follow 'Building by hand' in docs/development.md."
  local name missing=() as_root=()
  for name; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$name" 2>/dev/null) == installed ]] ||
      missing+=("$name")
  done
  ((${#missing[@]})) || return 0

  local install=(apt-get install -y --no-install-recommends "${missing[@]}")
  if ((EUID != 0)); then
    sudo -n true 2>/dev/null ||
      die "some packages are missing, and installing them needs root. Run this, then try again:" \
        "  sudo apt-get update && sudo ${install[*]}"
    as_root=(sudo -n)
  fi
  say "installing ${missing[*]}"
  # One unreachable source fails the update, though the others may have all that is needed.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive "${install[@]}" -qq >&2 ||
    die "apt-get could not install: ${missing[*]}" \
      "If this system has no LLVM 22 packages, add the repository at https://apt.llvm.org."
}

# python_path NAME: one of the folders of .venv, by its name in sysconfig.
python_path() { "$python" -c 'import sys, sysconfig; print(sysconfig.get_path(sys.argv[1]))' "$1"; }

# link_checkout [VENV]: `import lowp` and the `lowp` command then use the sources where they lie.
link_checkout() {
  local python=$root/${1-.venv}/bin/python
  printf '%s\n' "$root/python" "$root/build/python" >"$(python_path purelib)/lowp-checkout.pth"
  # shellcheck disable=SC2016
  printf '%s\n' '#!/bin/sh' 'exec "$(dirname "$0")/python" -m lowp "$@"' >"${python%/*}/lowp"
  chmod +x "${python%/*}/lowp"
}

# need_peers: PyTorch and the other large libraries, with lowp, in .venv-peers.
need_peers() {
  need_python requirements-peers.txt .venv-peers
  link_checkout .venv-peers
}

# need_python FILE [VENV]: installs a pinned list from scripts/ into an environment, by default
# .venv. A copy of the list there marks it as installed.
need_python() {
  local venv=${2-.venv}
  local python=$root/$venv/bin/python
  if ! "$python" -c 'import importlib.util as u; assert u.find_spec("pip")' 2>/dev/null; then
    local candidate found=
    for candidate in python3 /usr/bin/python3 python3.{14,13,12,11}; do
      if "$candidate" -c 'import sys; assert sys.version_info >= (3, 11)' 2>/dev/null; then
        found=$candidate
        break
      fi
    done
    [[ $found ]] || die "lowp needs Python 3.11 or newer; install it and put it on the PATH"
    "$found" -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    say "creating $venv"
    "$found" -m venv --clear "$root/$venv" || die "$found could not create $root/$venv"
  fi
  cmp -s "$root/scripts/$1" "$root/$venv/$1" && return
  say "installing scripts/$1 into $venv"
  "$python" -m pip install -q --no-deps --disable-pip-version-check -r "$root/scripts/$1" >&2 ||
    die "pip could not install scripts/$1; its message is above"
  cp "$root/scripts/$1" "$root/$venv/$1"
}
