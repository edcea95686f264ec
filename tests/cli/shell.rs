//! What a shell and a terminal expect: exit statuses, pipes, completions and harmless text.

use std::os::unix::process::CommandExt;

use crate::{
    desk::{Desk, Outcome, ask, assert_has, finish},
    manifests::{blocked, open_pool, web},
};

#[test]
fn exit_statuses_tell_outcomes_apart() {
    assert_eq!(ask("plan --check", [open_pool(), web(1, "")].concat()).code, Some(0));
    assert_eq!(ask("plan", blocked()).code, Some(0));
    assert_eq!(ask("plan --check", blocked()).code, Some(3));
    for usage in
        ["", "plan --no-such-flag", "plan -o yaml", "plan --consolidation-min-saving-percent 500", "completions cmd"]
    {
        assert_eq!(Desk::new().run(usage).code, Some(2), "{usage}");
    }
    Desk::new().run("plan").assert_fails_with(&["kubeconfig"]);
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let input = [open_pool(), web(1, r#"nodeSelector: {team: "x\e[2J\ay"}"#)].concat();
    for command in ["plan", "why -f"] {
        let Outcome { stdout, stderr, .. } = ask(command, &input);
        let shown = stdout + stderr.as_str();
        assert!(shown.contains("[2J") && !shown.contains(['\x1b', '\x07']), "{shown:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let desk = Desk::new();
    desk.write("input.yaml", blocked());
    for arguments in ["catalog --offline", "crds", "completions bash", "plan input.yaml"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = finish(desk.command(arguments).stdout(writer));
        assert_eq!(outcome.code, Some(0), "{arguments}: {}", outcome.stderr);
    }
}

#[test]
fn completions_cover_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&Desk::new().run(&format!("completions {shell}")).text(), &["headroom", "why", "no-consolidation"]);
    }
}

#[test]
fn as_a_plugin_it_goes_by_kubectls_name() {
    let help = finish(Desk::new().command("why --help").arg0("/usr/local/bin/kubectl-headroom")).text();
    assert_has(&help, &["kubectl headroom why", "--namespace", "--context", "--kubeconfig"]);
}
