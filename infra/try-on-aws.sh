#!/bin/sh
# Tries a deployed stack whose FanTopic and RollTopic are the same topic: try-on-aws.sh [STACK]
# It writes one file of three records, and waits until the stack's own triggers have archived them.
set -eu
stack=${1:-millrace}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

output() {
    aws cloudformation describe-stacks --stack-name "$stack" --output text \
        --query "Stacks[0].Outputs[?OutputKey=='$1'].OutputValue"
}

for job in split fan roll; do
    aws lambda invoke --function-name "$stack-$job" --cli-binary-format raw-in-base64-out --cli-read-timeout 0 \
        --payload '{"command":"doctor"}' "$work/doctor" >/dev/null
    grep -q '"healthy":true' "$work/doctor" || { echo "$job:" && cat "$work/doctor" && exit 1; }
done

# The name has each character that an event may encode.
mark=try-$(date +%s)
printf '{"mark":"%s","n":%s}\n' "$mark" 1 "$mark" 2 "$mark" 3 >"$work/file"
aws s3 cp "$work/file" "$(output FanReads)$mark a+b=é%20.json"

archive=$(output RollWrites)
for minute in $(seq 20); do
    sleep 60
    aws s3 sync --quiet "$archive" "$work/archive"
    found=$(find "$work" -name '*.gz' -exec gzip -dc {} + | grep -c "$mark") || true
    echo "after $minute min: $found of 3 records in $archive"
    [ "$found" -lt 3 ] || break
done
[ "$found" -eq 3 ]
