#!/bin/sh
# Fuzzes each target for FUZZ_SECONDS, or those that are named. `run.sh TARGET FILE` replays a finding.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
out=$here/../../target/fuzz
host=$(rustc --print host-tuple)

# The versions that ship are the ones to fuzz.
cp "$here/../../Cargo.lock" "$here"
flags=-Cpasses=sancov-module
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    flags="$flags -Cllvm-args=-sanitizer-coverage-$option"
done
RUSTFLAGS=$flags \
    cargo build --release --manifest-path "$here/Cargo.toml" --target "$host" --target-dir "$out"
fuzzer=$out/$host/release/millrace-fuzz

if [ -f "${2:-}" ]; then
    FUZZ_TARGET=$1 exec "$fuzzer" "$2"
fi
[ $# -gt 0 ] || set -- records join sequencefile templates manifests pointers state
for target; do
    mkdir -p "$out/corpus/$target"
    log=$out/$target.log
    # The limit on address space also catches memory that is reserved and never touched.
    FUZZ_TARGET=$target FUZZ_CORPUS=$out/corpus/$target prlimit --as=$((2 << 30)) \
        "$fuzzer" -max_total_time="${FUZZ_SECONDS:-300}" -max_len=4096 -rss_limit_mb=512 -timeout=20 \
        -artifact_prefix="$out/$target-" "$out/corpus/$target" 2>"$log" || {
        tail -n 40 "$log"
        exit 1
    }
    echo "$target: $(tail -n 1 "$log")"
done
