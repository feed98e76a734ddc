#!/usr/bin/env bash
# Runs run-gpu-tests on mock programs, to test its verdicts. MOCK says how they behave.
# usage: mock-stage.sh SOURCE_DIR ARGUMENT...
set -euo pipefail
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage"/{bin,scripts}
cp "$1/scripts/run-gpu-tests" "$stage"
cp "$1/scripts/local-mpi.env" "$stage/scripts"

cat >"$stage/bin/mock" <<'END'
#!/bin/sh
case $MOCK in
  skips) exit 77 ;;
  hangs) sleep 100 ;;
  is-silent) exit 0 ;;
esac
[ "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}" = 0 ] || exit 0
automatic=${GPUWIRE_HOST_ID:+mpi}
transport=${GPUWIRE_TRANSPORT:-${automatic:-ipc}}
echo "over $transport"
echo "transport $transport"
echo OK
case $0 in
  */poisson) echo "checksum 34$MOCK_CPU_DIGIT" ;;
  */poisson_cuda) echo "checksum 34" ;;
  *) echo "checksum 12${GPUWIRE_TRANSPORT:+$MOCK_DIGIT}" ;;
esac
echo PASSED
END
chmod +x "$stage/bin/mock"
for program in heat3d_cuda poisson poisson_cuda statevector_cuda fortran_gpu gpuwire-suite gpuwire-check; do
  ln -s mock "$stage/bin/$program"
done
"$stage/run-gpu-tests" "${@:2}"
