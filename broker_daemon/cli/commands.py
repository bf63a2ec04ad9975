"""Every command, by its section of the help. A command's module is imported only when it runs.

A line is: name, `module:attribute` (a function, or a `typer.Typer` for a group), summary.
"""

SECTIONS: dict[str, tuple[tuple[str, str, str], ...]] = {
    "Run jobs": (
        ("submit", "submit:submit", "Submit scripts or commands as jobs."),
        ("run", "run:run", "Run a command as a job, in the foreground."),
        ("exec", "run:exec_", "Run a command inside a running job."),
    ),
    "Follow jobs": (
        ("jobs", "jobs:jobs", "List unfinished and recent jobs."),
        ("show", "jobs:show", "Describe a job."),
        ("logs", "logs:logs", "Print a job's output."),
        ("wait", "wait:wait", "Wait for jobs to end."),
        ("why", "why:why", "Say why a job waits."),
        ("history", "history:history", "List ended jobs, with what they asked for and used."),
        ("usage", "history:usage", "Sum up what each user held and used."),
        ("shares", "shares:shares", "Show each user's fair share."),
    ),
    "Steer jobs": (
        ("cancel", "steer:cancel", "Cancel jobs."),
        ("hold", "steer:hold", "Keep waiting jobs from starting."),
        ("release", "steer:release", "Let held jobs start."),
        ("requeue", "steer:requeue", "Run jobs again under the same id."),
        ("signal", "steer:signal", "Send running jobs a signal."),
        ("update", "steer:update", "Change what a job asks for."),
        ("reserve", "reserve:app", "Book capacity ahead of time."),
    ),
    "The cluster": (
        ("status", "site:status", "Sum up the site."),
        ("dashboard", "dashboard:dashboard", "Watch the site in a browser."),
        ("hosts", "site:hosts", "List hosts."),
        ("drain", "site:drain", "Give hosts no new jobs."),
        ("resume", "site:resume", "Undo a drain."),
        ("forget", "site:forget", "Forget hosts that are gone for good."),
        ("sites", "peers:sites", "List peer sites, with work lent and borrowed."),
        ("reclaim", "peers:reclaim", "Take jobs back from a peer that is gone for good."),
        ("audit", "site:audit", "List what admins did."),
        ("ads", "ads:app", "Publish and query ads."),
    ),
    "Set up and serve": (
        ("up", "up:up", "Run a whole site for yourself, on this machine."),
        ("init", "cluster:init", "Set up a cluster."),
        ("user", "cluster:user_app", "Add and remove users."),
        ("host", "cluster:host_app", "Add and remove hosts."),
        ("site", "cluster:site_app", "Add and remove peer sites."),
        ("cert", "cluster:cert_app", "Renew the cluster's certificates."),
        ("serve", "serve:serve", "Run the head node's daemon."),
        ("agent", "agent:agent", "Run a compute host's agent."),
        ("doctor", "doctor:doctor", "Check the set-up."),
        ("backup", "backup:backup", "Copy the site's state."),
        ("restore", "backup:restore", "Bring back a copy of the site's state."),
    ),
    "Tools": (
        ("eval", "evaluate:evaluate", "Evaluate ClassAd expressions."),
        ("compat", "compat:app", "Install Slurm's commands and a Snakemake profile."),
        ("simulate", "simulate:simulate", "Replay workload traces."),
    ),
}
