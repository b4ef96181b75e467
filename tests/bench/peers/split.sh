#!/bin/bash
# split.sh CLIENT SOURCE LINES TO SCRATCH: GNU split, with curl or MinIO's mc to fetch and upload.
set -euo pipefail
client=$1 source=$2 lines=$3 to=$4 scratch=$5
mkdir "$scratch/pieces"
cd "$scratch/pieces"

if [[ $client == curl ]]; then
    # No checksum and no retry: the least that an upload can cost.
    s3() {
        curl --silent --show-error --fail --noproxy '*' --aws-sigv4 "aws:amz:$AWS_REGION:s3" \
            --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
            --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$@"
    }
    fetch() { s3 "$AWS_ENDPOINT_URL/${source#s3://}"; }
    upload() {
        local piece uploads=()
        for piece in *; do
            uploads+=(--upload-file "$piece" "$AWS_ENDPOINT_URL/${to#s3://}$piece")
        done
        s3 --parallel --parallel-max 4 "${uploads[@]}"
    }
else
    export MC_HOST_s3="http://$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY@${AWS_ENDPOINT_URL#http://}"
    s3() { "$client" --quiet --config-dir "$scratch/mc" "$@"; }
    fetch() { s3 cat "s3/${source#s3://}"; }
    upload() { s3 cp ./* "s3/${to#s3://}"; }
fi

# shellcheck disable=SC2016 # split sets FILE
case $source in
    s3://*.gz) fetch | gzip -dc | split --lines "$lines" --filter 'gzip -6 >"$FILE.gz"' ;;
    s3://*) fetch | split --lines "$lines" ;;
    *) split --lines "$lines" "$source" ;;
esac
upload
