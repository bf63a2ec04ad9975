# For `promtool test rules`.
rule_files: [../../examples/alerts.yml]
tests:
  - name: a busy site with small troubles raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="broker"}', values: 1x20 0 1x40}
      - {series: broker_bus_up, values: 1x20 0 1x40}
      - {series: broker_turn_seconds_count, values: 0+60x30 0+60x30}
      - {series: 'broker_hosts{state="down"}', values: 0x50 1x5 0x5}
      - {series: 'broker_hosts{state="drained"}', values: 8x60}
      - {series: broker_jobs_out_of_contact, values: 0x40 3x20}
      - {series: 'broker_tasks_ended_total{state="failed",reason="exit"}', values: 0+50x60}
      - {series: broker_longest_wait_seconds, values: 7200+60x60}
      - {series: broker_capacity_cores, values: 100x60}
      - {series: broker_allocated_cores, values: 20x60} # the rest are drained
      - {series: broker_free_cores, values: 0x60}
      - {series: 'broker_reservations{state="active"}', values: 2x60}
      - {series: 'broker_peer_state{peer="far",state="unreachable"}', values: 0x60}
      - {series: 'broker_commit_seconds_bucket{le="0.25"}', values: 0+99x60}
      - {series: 'broker_commit_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: broker_loop_lag_seconds_sum, values: 0+3x60}
      - {series: broker_ad_updates_lost_total, values: 0+1x60}
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="broker"}', values: 0x60}
      - {series: broker_bus_up, values: 0x60}
      - {series: broker_turn_seconds_count, values: 0+60x50 3000x9}
      - {series: 'broker_hosts{state="down"}', values: 2x60}
      - {series: broker_jobs_out_of_contact, values: 3x60}
      - {series: 'broker_tasks_ended_total{state="failed",reason="host_lost"}', values: 0+0.5x60}
      - {series: 'broker_tasks_ended_total{state="failed",reason="launch_failed"}', values: 0+0.5x60}
      - {series: broker_longest_wait_seconds, values: 3600+60x60}
      - {series: broker_capacity_cores, values: 100x60}
      - {series: broker_free_cores, values: 60x60}
      - {series: 'broker_reservations{state="degraded"}', values: 1x60}
      - {series: 'broker_peer_state{peer="far",state="unreachable"}', values: 1x60}
      - {series: 'broker_commit_seconds_bucket{le="0.25"}', values: 0+50x60}
      - {series: 'broker_commit_seconds_bucket{le="1.0"}', values: 0+100x60}
      - {series: 'broker_commit_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: broker_loop_lag_seconds_sum, values: 0+30x60} # as from one stall of 30 s a minute
      - {series: broker_ad_updates_lost_total, values: 0+12x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="BrokerDown"}', value: 1}
          - {labels: '{alertname="BrokerOffTheBus"}', value: 1}
          - {labels: '{alertname="BrokerStuck"}', value: 1}
          - {labels: '{alertname="BrokerHostsDown"}', value: 1}
          - {labels: '{alertname="BrokerJobsOutOfContact"}', value: 1}
          - {labels: '{alertname="BrokerHostsFailJobs"}', value: 1}
          - {labels: '{alertname="BrokerIdleWhileJobsWait"}', value: 1}
          - {labels: '{alertname="BrokerReservationsDegraded"}', value: 1}
          - {labels: '{alertname="BrokerPeerUnreachable"}', value: 1}
          - {labels: '{alertname="BrokerSlowDisk"}', value: 1}
          - {labels: '{alertname="BrokerOverloaded"}', value: 1}
          - {labels: '{alertname="BrokerLosesAdUpdates"}', value: 1}
