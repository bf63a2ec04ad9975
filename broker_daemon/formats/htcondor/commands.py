"""Which submit commands are obeyed, ignored and refused."""

from functools import lru_cache

from broker_daemon.formats.settings import NO_MAIL, Settings, Warnings, by_name

_OF_EACH_TASK = """
    arguments environment error executable initialdir input output shell
    preserve_relative_paths should_transfer_files transfer_input_files transfer_output_files
    transfer_output_remaps when_to_transfer_output
"""
_OBEYED = """
    accounting_group allowed_execute_duration allowed_job_duration batch_name concurrency_limits getenv
    gpus_maximum_capability gpus_minimum_capability gpus_minimum_memory hold max_materialize max_retries
    priority rank require_gpus requirements transfer_executable universe
"""
_SYNONYMS = {
    **{f"request{name}": f"request_{name}" for name in ("cpus", "memory", "disk", "gpus")},
    "request_cpu": "request_cpus",
    "request_gpu": "request_gpus",
    "requiregpus": "require_gpus",
    "args": "arguments",
    "env": "environment",
    "prio": "priority",
    "preferences": "rank",
    "stdin": "input",
    "stdout": "output",
    "stderr": "error",
    "initial_dir": "initialdir",
    "iwd": "initialdir",
    "jobbatchname": "batch_name",
    "my.jobbatchname": "batch_name",
    "userlog": "log",
    **{f"my.request{name}": f"request_{name}" for name in ("cpus", "memory", "disk", "gpus")},
}
_IGNORED = by_name(
    {
        NO_MAIL: "notification notify_user email_attributes",
        "`broker show` and `broker wait` take the place of the event log": (
            "log log_xml dagman_log job_ad_information_attrs submit_event_notes ulog_execute_attrs"
        ),
        "disk space is not counted": "request_disk image_size",
        "a job's files and streams reach it through the shared file system": (
            "copy_to_spool transfer_input transfer_output transfer_error stream_input stream_output "
            "stream_error encrypt_input_files encrypt_output_files dont_encrypt_input_files "
            "dont_encrypt_output_files max_transfer_input_mb max_transfer_output_mb skip_filechecks"
        ),
        "the broker keeps no such label": "accounting_group_user description job_machine_attrs",
        "jobs get their host's resource limits": "coresize stack_size",
        "the broker orders, keeps and stops jobs in its own way": (
            "max_idle nice_user leave_in_queue keep_claim_idle job_lease_duration next_job_start_delay "
            "want_graceful_removal job_max_vacate_time max_job_retirement_time kill_sig_timeout run_as_owner "
            "periodic_release periodic_hold_reason periodic_hold_subcode "
            "on_exit_hold_reason on_exit_hold_subcode"
        ),
    }
)
_REFUSED = by_name(
    {
        "use max_retries and allowed_execute_duration": (
            "on_exit_hold on_exit_remove periodic_hold periodic_remove periodic_vacate retry_until "
            "success_exit_code"
        ),
        "submit with --retry-mem": "retry_request_memory*",
        "the broker takes no checkpoints": "checkpoint_* transfer_checkpoint_files",
        "files go to and from initialdir. Use transfer_output_remaps, or move them in the executable": (
            "output_destination output_directory transfer_plugins public_input_files remote_initialdir"
        ),
        "start the container in the executable": "docker_* container_* my.singularityimage",
        "the broker has no start times": "deferral_* cron_*",
        "a job is stopped with TERM, then KILL": "kill_sig remove_kill_sig hold_kill_sig",
        "ask for several hosts with --resources": "machine_count",
        "say it in `requirements`": "cuda_version gpus_minimum_runtime",
        "the broker has nothing like it": (
            "noop_job skip_if_dataflow concurrency_limits_expr encrypt_execute_directory grid_resource "
            "x509userproxy use_x509userproxy use_oauth_services use_scitokens scitokens_file "
            "jar_files java_vm_args"
        ),
    }
)
_AS_IT_IS_HERE = {  # in any other command that is not obeyed, that is "false"
    "on_exit_remove": ("true",),
    "success_exit_code": ("0",),
    "machine_count": ("1",),
    "notification": ("never",),
    **dict.fromkeys(("stream_output", "stream_error"), ("true", "false")),
    **dict.fromkeys(("kill_sig", "remove_kill_sig", "hold_kill_sig"), ("sigterm", "15")),
}
_REFUSED_STARTS = {name[:-1]: reason for name, reason in _REFUSED.items() if name.endswith("*")}
_MAY_VARY = {*_OF_EACH_TASK.split(), *_IGNORED}
_KNOWN = {*_MAY_VARY, *_OBEYED.split()}


@lru_cache(maxsize=4096)
def command_name(macro: str) -> str | None:
    """None for a name that is only the user's own macro."""
    name = _SYNONYMS.get(macro, macro)
    return name if name in _KNOWN or name.startswith(("my.", "request_")) or _refusal(name) else None


def shapes_job(name: str) -> bool:
    """Whether jobs that differ in this command must be submitted apart."""
    return name not in _MAY_VARY


def _refusal(name: str) -> str | None:
    if name in _KNOWN or name in _REFUSED:
        return _REFUSED.get(name)
    return next((reason for start, reason in _REFUSED_STARTS.items() if name.startswith(start)), None)


def vet(commands: Settings, warnings: Warnings) -> None:
    for name, setting in commands.items():
        value = setting.value.lower()
        if value in _AS_IT_IS_HERE.get(name, ("false",)):
            continue
        if reason := _refusal(name):
            raise setting.refusal(reason)
        if name in _IGNORED:
            warnings.ignore(setting, _IGNORED[name])
        if name == "universe" and value not in ("vanilla", "5"):
            raise setting.refusal("only the vanilla universe is")
