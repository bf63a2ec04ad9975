# Example alert rules for Prometheus. They expect the scrape job to be named `broker`.
groups:
  - name: broker
    rules:
      - alert: BrokerDown
        expr: up{job="broker"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer. Running jobs go on, but none starts.
          remedy: See `systemctl status broker-daemon`.

      - alert: BrokerOffTheBus
        expr: broker_bus_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon cannot use its MQTT server.
          remedy: Run `broker doctor` on the head node.

      - alert: BrokerStuck
        expr: rate(broker_turn_seconds_count[5m]) == 0
        labels: {severity: critical}
        annotations:
          summary: The daemon answers here, but has finished no turn for five minutes.
          remedy: Check the disk that holds the state folder.

      - alert: BrokerHostsDown
        expr: broker_hosts{state="down"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} hosts are down."
          remedy: "`broker hosts` says why. `broker forget` removes those that are gone for good."

      - alert: BrokerJobsOutOfContact
        expr: broker_jobs_out_of_contact > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs run on hosts that cannot be heard."
          remedy: If a host is dead, end its jobs with `broker drain --lost`.

      - alert: BrokerHostsFailJobs
        expr: >
          sum without (reason, state) (increase(broker_tasks_ended_total{reason=~"host_lost|launch_failed"}[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: Many jobs were lost, or could not be started.
          remedy: "`broker show` gives a failed job's cause."

      - alert: BrokerIdleWhileJobsWait
        expr: >
          broker_longest_wait_seconds > 3600 and broker_free_cores > 0.5 * broker_capacity_cores
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Half the cores are free, yet a job has waited {{ $value | humanizeDuration }}.
          remedy: Ask `broker why`.

      - alert: BrokerReservationsDegraded
        expr: broker_reservations{state="degraded"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} reservations lack some of what was promised."
          remedy: See `broker reserve list`.

      - alert: BrokerPeerUnreachable
        expr: broker_peer_state{state="unreachable"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Site {{ $labels.peer }} is unreachable. Jobs that it has stay there.
          remedy: See `broker sites`.

      - alert: BrokerSlowDisk
        expr: histogram_quantile(0.9, rate(broker_commit_seconds_bucket[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits are slow, and every submission waits for one.
          remedy: Check the disk that holds the state folder.

      - alert: BrokerOverloaded
        # The share of time lost. A quantile would miss long stalls, since each is only one sample.
        expr: rate(broker_loop_lag_seconds_sum[10m]) > 0.3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The daemon falls behind.
          remedy: See whether requests have risen, or the time spent planning.

      - alert: BrokerLosesAdUpdates
        expr: rate(broker_ad_updates_lost_total[10m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Updates of ads are lost on the way.
          remedy: Look in Mosquitto's log for dropped messages.
