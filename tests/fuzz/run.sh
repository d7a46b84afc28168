#!/usr/bin/env bash
# run.sh [SECONDS [TARGET...]] fuzzes each target, or those named, for that much CPU time (300).
# Each keeps its corpus, its log and what it finds in build/asan/fuzz/TARGET.
set -euo pipefail

build=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/build/asan
fuzzer=$build/tests/bin/fuzzer
seconds=${1:-300}
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] || mapfile -t targets < <("$fuzzer")
ticks=$((seconds * $(getconf CLK_TCK)))

# Prints the user and system time of a process, and fails once it has ended.
cpu_ticks() {
  awk '{ if ($3 == "Z") exit 1; print $14 + $15 }' "/proc/$1/stat" 2>/dev/null
}

status=0
trap 'kill "${pid:-}" 2>/dev/null || true' EXIT
for target in "${targets[@]}"; do
  folder=$build/fuzz/$target
  mkdir -p "$folder/corpus" "$folder/scratch"
  cd "$folder/scratch"
  export TMPDIR=$PWD
  "$fuzzer" --target="$target" --seeds=../corpus
  "$fuzzer" --target="$target" -max_len=32768 -timeout=60 -report_slow_units=30 -rss_limit_mb=3072 \
    -close_fd_mask=2 -print_final_stats=1 -artifact_prefix="$folder/" ../corpus >../log 2>&1 &
  pid=$!
  # libFuzzer's own limit is on the wall clock, which says little on a busy machine.
  while used=$(cpu_ticks $pid) && [ "$used" -lt $ticks ]; do sleep 1; done
  kill -USR1 $pid 2>/dev/null || true
  if wait $pid; then
    echo "$target: nothing found in $(awk '/number_of_executed_units/ { print $2 }' ../log) runs"
  else
    echo "$target: a fault; see $folder/log"
    status=1
  fi
  cd "$folder" && rm -rf scratch
done
exit $status
