# Sourced by the .slurm scripts. docs/cluster.md lists the variables that they read.

PYTHON=${PYTHON:-python}
if [ "$PYTHON" = python ] && [ -z "${VIRTUAL_ENV:-}${CONDA_PREFIX:-}" ] &&
    [ -x "$MCA_MPI_JOBS/../.venv/bin/python" ]; then
    PYTHON=$MCA_MPI_JOBS/../.venv/bin/python
fi

# The wrong plugin would start copies of rank 0, so ask the library which one it speaks.
if [ -z "${SRUN_MPI:-}" ]; then
    library=$("$PYTHON" -c 'from mca_mpi.parallel import launch; print(launch.library_version())' \
        2>/dev/null) || {
        echo "$PYTHON cannot load mca_mpi and an MPI library: activate its environment before" \
            "sbatch, or set PYTHON. \`mca-mpi doctor\` says more." >&2
        exit 2
    }
    case $library in
        "Open MPI"*) SRUN_MPI=pmix ;;
        *) SRUN_MPI=pmi2 ;;
    esac
fi

THREADS=${SLURM_CPUS_PER_TASK:-1}
# Since SLURM 22.05, srun does not inherit --cpus-per-task.
SRUN=(srun --mpi="$SRUN_MPI" --cpus-per-task="$THREADS")

# `take_out DEFAULT ARGS` sets OUT_FOLDER to the value of --out, and OTHERS to the other arguments.
take_out() {
    OUT_FOLDER=$1 OTHERS=()
    shift
    while [ $# -gt 0 ]; do
        case $1 in
            --out=*) OUT_FOLDER=${1#--out=} ;;
            --out) OUT_FOLDER=${2:?--out needs a folder} && shift ;;
            *) OTHERS+=("$1") ;;
        esac
        shift
    done
}

# `until_done ARGS` runs `mca-mpi ARGS`, and requeues the job if time runs out first.
until_done() {
    local arguments=() word warned='' status restarts=${SLURM_RESTART_COUNT:-0}
    for word in "$@"; do
        # A requeued job must resume what it began, not overwrite it.
        if [ "$word" != --overwrite ] || [ "$restarts" = 0 ]; then arguments+=("$word"); fi
    done

    # --signal=B:USR1 comes to this shell alone. srun passes it on to the ranks.
    local step=''
    trap 'warned=1; [ -z "$step" ] || kill -USR1 "$step" 2>/dev/null' USR1
    # On scancel or pre-emption the ranks get SIGTERM too: stay until they have their checkpoint.
    local ended=''
    trap 'ended=1' TERM
    "${SRUN[@]}" "$PYTHON" -m mca_mpi "${arguments[@]}" &
    step=$!
    # A trapped signal interrupts `wait`, so wait again until srun has gone.
    while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
    wait "$step" && status=0 || status=$?

    # A warning that comes before the ranks have set their handlers kills them.
    if [ -z "$ended" ] && { [ "$status" = 75 ] || { [ -n "$warned" ] && [ "$status" -gt 128 ]; }; }; then
        if [ "$restarts" -ge "${MAX_REQUEUES:-100}" ]; then
            echo "not finished after $restarts requeues: submit the job again to go on" >&2
        else
            echo "requeueing job $SLURM_JOB_ID"
            scontrol requeue "$SLURM_JOB_ID"
        fi
    fi
    return "$status"
}
