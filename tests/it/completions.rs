//! `layad completions`.

use crate::support::layad;

#[test]
fn every_shell_gets_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "PowerShell", "elvish"] {
        let output = layad().run(&["completions", shell], "");
        assert_eq!(output.code, Some(0), "{output:#?}");
        assert!(output.stdout.contains("sidecar") && output.stdout.contains("allowed-host"), "{shell}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn bash_completes_a_command_and_a_flag() {
    let script = layad().run(&["completions", "bash"], "").stdout;
    let complete = r#"COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _layad layad "${@: -1}" "${@: -2:1}""#;
    for (words, expected) in [(&["sid"][..], "sidecar\n"), (&["serve", "--allo"], "--allowed-host\n")] {
        // A file, since the script is longer than an argument may be.
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{script}\n{complete}; echo ${{COMPREPLY[@]}}")).unwrap();
        let output = std::process::Command::new("bash").arg(file.path()).arg("layad").args(words).output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), expected);
    }
}
