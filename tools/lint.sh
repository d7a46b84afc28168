#!/usr/bin/env bash
# lint.sh BUILD_FOLDER [--fix], from the project's root, after a build. `./dev lint` calls it.
set -euo pipefail

build=$1
export CLANG_TIDY=${CLANG_TIDY:-clang-tidy}
python_tools=build/lint-tools

if ! cmp -s tools/lint-requirements.txt "$python_tools/requirements.txt"; then
  python3 -m venv --clear "$python_tools"
  "$python_tools/bin/pip" install --quiet --disable-pip-version-check -r tools/lint-requirements.txt
  cp tools/lint-requirements.txt "$python_tools/requirements.txt"
fi

mapfile -t cpp < <(find graph passes runtime devices harness tests examples tools -name '*.cpp' -o -name '*.h' -o -name '*.c' -o -name '*.cu')
mapfile -t scripts < <(find tools tests -name '*.sh')

if [ "${2:-}" = --fix ]; then
  clang-format-19 -i "${cpp[@]}"
  "$python_tools/bin/ruff" format tools
  exit
fi

clang-format-19 --dry-run --Werror "${cpp[@]}"
shellcheck -x dev .ci/run harness/cli/completion/*.bash "${scripts[@]}"
"$python_tools/bin/ruff" check tools
"$python_tools/bin/ruff" format --check tools
"$python_tools/bin/mypy" tools

# clang-tidy is slow, so a file that passed is checked again only once it has been rebuilt.
tidy() {
  local build=$1 object=$1/$2 source=$3
  if [ "$object.tidy" -nt "$object" ] && [ "$object.tidy" -nt .clang-tidy ]; then return; fi
  if "$CLANG_TIDY" --quiet -p "$build" --extra-arg=-Wno-unknown-warning-option \
    --extra-arg=-DHWY_COMPILE_ONLY_STATIC "$source" 2>"$object.log"; then
    touch "$object.tidy"
  else
    cat "$object.log" >&2
    return 1
  fi
}
export -f tidy
python3 - "$build/compile_commands.json" <<'PYTHON' |
import json, shlex, sys
for entry in json.load(open(sys.argv[1])):
    words = shlex.split(entry["command"])
    if entry["file"].endswith(".cpp"):
        print(words[words.index("-o") + 1], entry["file"], sep="\0", end="\0")
PYTHON
  xargs -0 -n 2 -P "$(getconf _NPROCESSORS_ONLN)" bash -c 'tidy "$@"' tidy "$build"
echo "Lint found nothing."
