use insitu_process::{Child, Ending, Error, OUTPUT_LIMIT, Spec};

use crate::{run, shell, text};

#[tokio::test]
async fn reports_the_ending_and_both_streams() {
    let exit = run(shell("echo out; echo err >&2; exit 3")).await;
    assert_eq!(exit.ending, Ending::Code(3));
    assert_eq!(text(&exit.output.stdout), "out\n");
    assert_eq!(text(&exit.output.stderr), "err\n");
    assert_eq!(run(shell("kill -TERM $$")).await.ending, Ending::Signal(15));
}

#[tokio::test]
async fn keeps_the_end_of_long_output() {
    let output = run(shell("head -c 3000000 /dev/zero; printf end")).await.output;
    assert_eq!(output.stdout.len(), OUTPUT_LIMIT);
    assert!(output.stdout.ends_with(b"end") && output.stdout_cut && !output.stderr_cut);
}

#[tokio::test]
async fn passes_only_path_unless_asked() {
    let spec = Spec { env: vec![("A".into(), "b c".into())], ..Spec::new(["env"]) };
    let path = std::env::var("PATH").unwrap();
    assert_eq!(text(&run(spec.clone()).await.output.stdout), format!("A=b c\nPATH={path}\n"));
    let inherited = run(Spec { inherit_env: true, ..spec }).await;
    assert!(text(&inherited.output.stdout).contains("CARGO_MANIFEST_DIR="));
}

#[tokio::test]
async fn a_program_that_cannot_start_is_a_typed_error() {
    let error = async |spec| Child::spawn(spec).await.err().unwrap();
    assert!(matches!(error(Spec::default()).await, Error::EmptyCommand));
    assert!(matches!(error(Spec::new(["no-such-program"])).await, Error::CannotStart { .. }));
    assert!(matches!(error(Spec::new(["sh", "a\0b"])).await, Error::CannotStart { .. }));
    let lost = Spec { folder: Some("/no/such/folder".into()), ..shell("true") };
    assert!(matches!(error(lost).await, Error::NoFolder { .. }));
}

#[tokio::test]
async fn a_relative_program_is_found_in_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/sh", folder.path().join("tool")).unwrap();
    let spec = Spec { folder: Some(folder.path().into()), ..Spec::new(["./tool", "-c", "ls"]) };
    assert_eq!(text(&run(spec).await.output.stdout), "tool\n");
}
